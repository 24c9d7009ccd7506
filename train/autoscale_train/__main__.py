from autoscale_train.cli import main

main()
