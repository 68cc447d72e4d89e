from streamxml.cli import main

main(prog_name="streamxml")
