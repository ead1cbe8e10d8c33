from pagelab.cli import main

main()
