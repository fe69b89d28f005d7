from jevharness.cli import main

main(prog_name="jevharness")
