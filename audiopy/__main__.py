from audiopy.cli import main

main()
