env: gymnasium/Hopper-v5
num_minibatches: 16
update_epochs: 10
