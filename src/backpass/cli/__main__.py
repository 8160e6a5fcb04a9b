from backpass.cli import main

main()
