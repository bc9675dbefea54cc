from runbrake.cli.main import main

raise SystemExit(main())
