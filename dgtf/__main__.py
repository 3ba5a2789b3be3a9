from dgtf.cli import main

main()
