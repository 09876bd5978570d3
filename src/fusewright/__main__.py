from fusewright.tools.cli import main

main()
