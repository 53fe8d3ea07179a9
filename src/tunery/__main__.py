from tunery.cli.app import main

main()
