from hangscope.cli.app import main

main()
