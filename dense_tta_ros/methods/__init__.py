"""The methods, which all take the form of `method.Method`, and the learner that trains them."""
