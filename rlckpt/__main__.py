from rlckpt.cli.app import main

main()
