#compdef hydra
# Completing runs the command, so it must still be this hydra.
if [[ $commands[hydra] -ef $commands[hydra-lab] ]]; then
	_hydra-lab "$@"
else
	_default "$@"
fi
