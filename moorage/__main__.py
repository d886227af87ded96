from moorage.main import main

main()
