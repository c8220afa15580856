from pgsim.cli import main

main()
