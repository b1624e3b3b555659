from jaxwatch_cli.main import main

main()
