import sys

from dense_tta_ros.ros.main import run

raise SystemExit(run(sys.argv[1]))
