"""What an agent is made of and acts in: environments, networks and the policy."""
