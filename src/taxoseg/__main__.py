from taxoseg.cli import main

main()
