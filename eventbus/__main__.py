from eventbus._cli.main import main

raise SystemExit(main())
