from streamdet.cli.main import main

main()
