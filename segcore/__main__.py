from segcore.cli.main import main

main()
