from trinity_ops.cli import main

main()
