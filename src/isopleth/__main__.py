from isopleth.cli.main import main

main()
