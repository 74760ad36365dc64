package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hydra/gpudirect"
	"hydra/gpudirect/doctor"
	"hydra/internal/base/problem"
	"hydra/internal/base/sysfs"
	"hydra/topology"
)

func newHelperCommand() *cobra.Command {
	return &cobra.Command{Use: gpudirect.HelperCommand, Hidden: true, DisableFlagParsing: true, RunE: func(cmd *cobra.Command, args []string) error {
		return gpudirect.RunHelper(cmd.Context(), args, cmd.OutOrStdout())
	}}
}

func newProbeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "probe",
		Short: "Try to register each GPU's memory with each RDMA device",
		Long: `Try to register each GPU's memory with each RDMA device, by nvidia-peermem and by
DMA-BUF, after host memory as a control. No data moves; hydra bench measures that.`,
		Example: "  hydra probe\n  hydra probe --gpu 3b:00.0 --device mlx5_0",
		Args:    cobra.NoArgs,
	}
	output := outputFlag(cmd, "text", "json")
	gpus := cmd.Flags().StringSlice("gpu", nil, "the GPUs' PCI addresses (default: all with NVIDIA's driver)")
	names := cmd.Flags().StringSliceP("device", "d", nil, "the RDMA devices (default: all but VFs)")
	timeout := cmd.Flags().Duration("timeout", time.Minute, "how long each try may take")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		hardware, err := topology.Read(sysfs.Dir("/"))
		if err != nil {
			return err
		}
		addresses, gpuErr := gpusToProbe(hardware, *gpus)
		devices, err := devicesToProbe(hardware, *names)
		if err = cmp.Or(gpuErr, err); err != nil {
			return err
		}
		tried := gpudirect.Probe(cmd.Context(), ownProgram, addresses, devices, max(*timeout, time.Second))
		if err := explain(cmd.Context(), tried); err != nil {
			return err
		}
		if *output == "json" {
			err = writeJSON(cmd.OutOrStdout(), map[string]any{"schema": 1, "registrations": tried})
		} else {
			writeRegistrations(cmd.OutOrStdout(), tried)
		}
		if err == nil && probeFailed(tried) {
			return exitStatus(exitFailed)
		}
		return err
	}
	return cmd
}

func gpusToProbe(hardware *topology.Host, named []string) (addresses []string, err error) {
	for _, name := range named {
		gpu := hardware.Device(topology.FullAddress(name))
		if gpu == nil || gpu.Kind != topology.KindGPU {
			return nil, problem.Input(fmt.Sprintf("there is no GPU at %q", name), "`hydra topo` lists them")
		}
		addresses = append(addresses, gpu.Address)
	}
	for _, gpu := range hardware.GPUs() {
		if len(named) == 0 && gpu.Driver == "nvidia" {
			addresses = append(addresses, gpu.Address)
		}
	}
	return addresses, nil
}

func devicesToProbe(hardware *topology.Host, named []string) ([]*topology.RDMADevice, error) {
	devices := slices.Clone(hardware.RDMA)
	for _, name := range named {
		if !slices.ContainsFunc(devices, func(d *topology.RDMADevice) bool { return d.Name == name }) {
			return nil, problem.Input(fmt.Sprintf("there is no RDMA device named %q", name), "`hydra topo` lists them")
		}
	}
	owners := hardware.RDMAOwners()
	devices = slices.DeleteFunc(devices, func(d *topology.RDMADevice) bool {
		onVF := owners[d] != nil && owners[d].PF != nil
		return !slices.Contains(named, d.Name) && (len(named) > 0 || onVF)
	})
	if len(devices) == 0 {
		return nil, problem.New("this host has no RDMA device", "see `hydra doctor`; `hydra softroce up` makes one in software")
	}
	return devices, nil
}

// explain adds what the doctor knows of each failure's likeliest cause.
func explain(ctx context.Context, tried []gpudirect.Registration) error {
	if !slices.ContainsFunc(tried, func(r gpudirect.Registration) bool { return len(r.Findings) > 0 }) {
		return ctx.Err()
	}
	input, err := examineThisHost(ctx)
	if err != nil {
		return err
	}
	if input.Role = doctor.BareMetal; doctor.IsVirtual(input) {
		input.Role = doctor.Guest
	}
	report := doctor.Examine(input)
	for i := range tried {
		if cause, fix := report.Why(tried[i].Findings, tried[i].GPU); cause != "" {
			tried[i].Cause, tried[i].Fix = tried[i].Cause+": "+cause, cmp.Or(fix, tried[i].Fix)
		}
	}
	return nil
}

// probeFailed minds a failed control, and a GPU that a NIC takes by neither route.
func probeFailed(tried []gpudirect.Registration) bool {
	return slices.ContainsFunc(tried, func(r gpudirect.Registration) bool {
		return r.Status != gpudirect.Pass && (r.GPU == "" || !r.Software) && !slices.ContainsFunc(tried, func(other gpudirect.Registration) bool {
			return other.GPU == r.GPU && other.Device == r.Device && other.Status == gpudirect.Pass
		})
	})
}

func writeRegistrations(w io.Writer, tried []gpudirect.Registration) {
	var rows [][]string
	var notes []string
	note := func(text string) int {
		if !slices.Contains(notes, text) {
			notes = append(notes, text)
		}
		return slices.Index(notes, text) + 1
	}
	for _, r := range tried {
		device := r.Device + map[bool]string{true: " (software)"}[r.Software]
		at := slices.IndexFunc(rows, func(row []string) bool { return row[0] == r.GPU && row[1] == device })
		if at < 0 {
			at, rows = len(rows), append(rows, []string{r.GPU, device, "", "", ""})
		}
		cell := "registers"
		if r.Status != gpudirect.Pass {
			cell = fmt.Sprintf("no [%d]", note(problem.New(r.Cause, strings.ReplaceAll(r.Fix, "\n", "\n       ")).Error()))
		}
		rows[at][2+slices.Index([]string{"host", "peermem", "dmabuf"}, r.Route)] = cell
	}
	writeTable(w, []string{"GPU", "DEVICE", "HOST MEMORY", "PEERMEM", "DMA-BUF"}, rows)
	for i, text := range notes {
		fmt.Fprintf(w, "[%d] %s\n", i+1, text)
	}
	if !slices.ContainsFunc(tried, func(r gpudirect.Registration) bool { return r.GPU != "" }) {
		fmt.Fprintln(w, "No GPU has NVIDIA's driver, so only host memory was tried.")
	}
	if slices.ContainsFunc(tried, func(r gpudirect.Registration) bool { return r.Software }) {
		fmt.Fprintln(w, "A software device is never GPUDirect, whatever it registers.")
	}
	fmt.Fprintln(w, "No data was moved; `hydra bench` measures that.")
}
