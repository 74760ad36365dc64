package main

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"hydra/gpudirect"
	"hydra/internal/base/problem"
	"hydra/internal/base/text"
	"hydra/internal/host"
	"hydra/internal/host/capture"
	"hydra/internal/host/rails"
	"hydra/internal/remote"
)

func newBenchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench [PEER]",
		Short: "Measure RDMA and GPUDirect on this host, or against another",
		Long: "Measure RDMA and GPUDirect on this host, or against another.\n\n" +
			"Without a peer, each RDMA port talks to itself. PEER is anything that ssh takes, and needs hydra on its PATH.",
		Example: "  hydra bench\n  hydra bench gpu2 --device mlx5_0 -o json > bare-metal.json",
		Args:    cobra.MaximumNArgs(1),
	}
	m := newMeasurer(cmd)
	var ours, theirs rails.Choice
	cmd.Flags().StringSliceVarP(&ours.Devices, "device", "d", nil, "the RDMA devices to test (default: every active one)")
	cmd.Flags().StringVar(&ours.GPU, "gpu", "", "the PCI address of the GPU to test, or none (default: the nearest to each device)")
	cmd.Flags().StringSliceVar(&theirs.Devices, "peer-device", nil, "as --device, on the peer")
	cmd.Flags().StringVar(&theirs.GPU, "peer-gpu", "", "as --gpu, on the peer")
	thresholds := &m.options.Thresholds
	parsedFlag(cmd, "min-percent-of-ceiling", "PERCENT", "the least that host memory may get (default 50)", parsePercent, func(p float64) { thresholds.PercentOfCeiling = new(int(p)) })
	parsedFlag(cmd, "min-percent-of-host", "PERCENT", "the least that GPU memory may get (default 80)", parsePercent, func(p float64) { thresholds.PercentOfHost = new(int(p)) })
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return m.run(func(options gpudirect.Options) (*gpudirect.Report, error) {
			measure := func(links []gpudirect.Link) (*gpudirect.Report, error) {
				report, err := gpudirect.Measure(cmd.Context(), links, options)
				if err == nil && ours.GPU != "" && ours.GPU != rails.NoGPU && !slices.ContainsFunc(report.Results, func(r gpudirect.Result) bool { return r.IsGPUDirect() }) {
					report.Unmet = append(report.Unmet, "GPUDirect was not proven on the GPU "+ours.GPU)
				}
				return report, err
			}
			local, err := localRails(cmd.Context(), ours)
			if err != nil {
				return nil, err
			} else if len(args) == 0 {
				return measure(rails.Loopback(local))
			}
			peer, err := remote.Reach(args[0])
			if err != nil {
				return nil, err
			}
			defer peer.Close()
			links, err := linksTo(cmd.Context(), local, peer, args[0], theirs)
			if err != nil {
				return nil, err
			}
			return measure(links)
		})
	}
	return cmd
}

func localRails(ctx context.Context, choice rails.Choice) ([]rails.Rail, error) {
	state, err := host.ObserveWith(ctx, nil)
	if err != nil {
		return nil, err
	}
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return rails.Of(state, gpudirect.Endpoint{Name: cmp.Or(state.Topology.Name, "this host"), Hydra: program, Run: remote.Local}, choice)
}

func linksTo(ctx context.Context, local []rails.Rail, peer *remote.Host, name string, choice rails.Choice) ([]gpudirect.Link, error) {
	// Compressed, it would not survive being taken for text. The package's name comes first, as hydra may be Debian's.
	output, exitCode, err := peer.Run(ctx, "sh", "-c", `hydra=$(command -v hydra-lab || command -v hydra) && echo "$hydra" && "$hydra" snapshot - 2>/dev/null | gzip -d`)
	if err != nil {
		return nil, err
	} else if exitCode != 0 {
		return nil, problem.New("hydra does not run on "+name, "install it there")
	}
	program, snapshot, _ := strings.Cut(output, "\n")
	opened, err := capture.Open("-", strings.NewReader(snapshot))
	if err != nil {
		return nil, err
	}
	state, err := opened.State()
	if err != nil {
		return nil, err
	}
	run := func(ctx context.Context, command ...string) (string, int, error) {
		output, exitCode, err := peer.Run(ctx, command...)
		return text.Lines(output), exitCode, err
	}
	theirs, err := rails.Of(state, gpudirect.Endpoint{Name: name, Hydra: program, Run: run}, choice)
	if err != nil {
		return nil, err
	}
	return rails.Between(local, theirs)
}
