package main

import (
	"context"
	"encoding/json"
	"log/slog"
	"os/exec"
	"time"

	"github.com/spf13/cobra"

	"hydra/gpudirect"
	"hydra/topology"
)

const nvmlCommand = "internal-nvml"

func newNVMLCommand() *cobra.Command {
	return &cobra.Command{Use: nvmlCommand, Hidden: true, RunE: func(cmd *cobra.Command, addresses []string) error {
		return writeJSON(cmd.OutOrStdout(), gpudirect.ReadNVML(cmd.Context(), addresses))
	}}
}

// askNVML runs NVIDIA's library in a child, where it can crash or hang alone.
func askNVML(ctx context.Context, hardware *topology.Host, timeout time.Duration) gpudirect.NVMLFacts {
	command := []string{ownProgram, nvmlCommand}
	for _, gpu := range hardware.GPUs() {
		// Asking would load the driver, which may then take a GPU that is meant for a VM.
		if gpu.Driver == "nvidia" {
			command = append(command, gpu.Address)
		}
	}
	if len(command) == 2 {
		return gpudirect.NVMLFacts{Unknown: "no GPU has NVIDIA's driver"}
	}
	return nvmlFrom(ctx, timeout, command...)
}

func nvmlFrom(ctx context.Context, timeout time.Duration, command ...string) gpudirect.NVMLFacts {
	slog.Debug("ask NVML in a child", "timeout", timeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	answer := make(chan gpudirect.NVMLFacts, 1)
	// A process that is stuck in the driver outlives even SIGKILL, so it is not waited for.
	go func() {
		var facts gpudirect.NVMLFacts
		output, err := exec.CommandContext(ctx, command[0], command[1:]...).Output()
		if err != nil || json.Unmarshal(output, &facts) != nil {
			facts = gpudirect.NVMLFacts{Unknown: "NVML crashed when it was asked"}
		}
		answer <- facts
	}()
	select {
	case facts := <-answer:
		if ctx.Err() == nil {
			return facts
		}
	case <-ctx.Done():
	}
	return gpudirect.NVMLFacts{Unknown: "the NVIDIA driver did not answer within " + timeout.String()}
}
