"""Several tasks at once: which method and model each of them gets."""

from dense_tta_ros.errors import InputError
from dense_tta_ros.settings.methods import METHODS, why_not
from dense_tta_ros.user_input import words


def task_settings(tasks: str, methods: str, models: str) -> dict[str, dict[str, str]]:
    """Turn the three lists into settings by task. What they do not name is left out."""
    names = parse_tasks(tasks)
    chosen = {"method": _methods(methods, names), "model": _models(models, names)}
    return {
        task: {"task": task} | {key: each[task] for key, each in chosen.items() if task in each}
        for task in names
    }


def parse_tasks(text: str) -> list[str]:
    tasks = words(text)
    if not tasks or not METHODS.keys() >= set(tasks):
        raise InputError(f"tasks must be some of {', '.join(METHODS)}, not {text!r}")
    if {"completion", "depth"} <= set(tasks):
        raise InputError("completion and depth publish the same topics: choose one of them")
    return tasks


def _methods(text: str, tasks: list[str]) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for word in words(text):
        named, _, method = word.rpartition("=")
        reasons = {task: why_not(task, method) for task in tasks if named in ("", task)}
        if not (fitting := [task for task, reason in reasons.items() if not reason]):
            unplanned = f"method {word!r} is for none of the tasks {', '.join(tasks)}"
            raise InputError("; ".join(dict.fromkeys(reasons.values())) or unplanned)
        if twice := chosen.keys() & fitting:
            raise InputError(f"{text} names two methods for {min(twice)}: write TASK=METHOD")
        chosen |= dict.fromkeys(fitting, method)
    return chosen


def _models(text: str, tasks: list[str]) -> dict[str, str]:
    named = dict(word.partition("=")[::2] for word in words(text))
    if named.keys() <= set(tasks):
        return named
    if len(tasks) > 1:
        raise InputError(
            f"say which task the model is for, as in {tasks[-1]}={text}, or run one task"
        )
    return {tasks[0]: text}
