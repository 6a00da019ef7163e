from milkwatch.cli.main import main

raise SystemExit(main())
