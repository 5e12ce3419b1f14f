from edgecil.cli.main import main

main()
