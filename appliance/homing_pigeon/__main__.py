from homing_pigeon.cli.main import main

main()
