from probedeck.console.cli import main

raise SystemExit(main())
