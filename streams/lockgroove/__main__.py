from lockgroove.cli import main

main()
