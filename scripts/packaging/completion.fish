# Completing runs the command, so it must still be this hydra.
if command -q hydra; and string match -q '*/hydra-lab' (realpath (command -s hydra))
    hydra completion fish | source
end
