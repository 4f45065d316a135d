from purejaxppo.cli.main import main

raise SystemExit(main())
