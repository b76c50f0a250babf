from benchlib.commands import main

main()
