from dense_tta_ros.cli.main import main

raise SystemExit(main())
