env: gymnasium/Walker2d-v5
num_minibatches: 16
update_epochs: 10
