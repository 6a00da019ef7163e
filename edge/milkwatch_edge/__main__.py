from milkwatch_edge.cli import main

raise SystemExit(main())
