from milkwatch.cli import main

raise SystemExit(main())
