from cvgl.cli import main

main()
