package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"hydra/cmd/hydra/internal/doctorview"
	"hydra/cmd/hydra/internal/screen"
	"hydra/gpudirect/doctor"
	"hydra/internal/base/problem"
	"hydra/internal/base/sysfs"
	"hydra/internal/host"
	"hydra/internal/host/capture"
	"hydra/internal/host/software"
	"hydra/labs"
)

// The doctor does without what does not answer soon.
const (
	nvmlTimeout    = 3 * time.Second
	libvirtTimeout = 10 * time.Second
)

type doctorCommand struct {
	*changer
	from                                 *source
	role                                 choice
	all, strict, fix, undo, persist, yes bool
}

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [LAB]",
		Short: "Say whether this host is ready for GPUDirect, and if not, why",
		Long: `Say whether this host is ready for GPUDirect, and if not, why: a verdict for each
GPU and its NIC, and then the findings, root cause first. It changes nothing unless
you give --fix. With a lab file, it checks that lab's devices and needs.`,
		Example: "  sudo hydra doctor\n  sudo hydra doctor lab.yaml --fix\n  hydra doctor --from host.snapshot --role hypervisor\n  sudo hydra doctor --strict -o junit",
		Args:    cobra.MaximumNArgs(1),
	}
	d := &doctorCommand{
		changer: &changer{cmd: cmd, output: outputFlag(cmd, "text", "json", "junit", "prometheus")}, from: fromFlag(cmd).addHostFlag(cmd),
		role: choice{allowed: []string{string(doctor.Hypervisor), string(doctor.BareMetal), string(doctor.Guest)}},
	}
	flags := cmd.Flags()
	flags.Var(&d.role, "role", "judge it as a hypervisor, bare-metal or guest, instead of detecting that")
	flags.BoolVar(&d.all, "all", false, "show every pair, and passed and unknown findings in full")
	flags.BoolVar(&d.strict, "strict", false, "exit with 1 on warnings and unknowns too")
	flags.BoolVar(&d.fix, "fix", false, "show and apply the fixes that can be undone without a reboot")
	flags.BoolVar(&d.undo, "undo", false, "take back every fix")
	flags.BoolVarP(&d.yes, "yes", "y", false, "apply the fixes without asking")
	parallelFlag(cmd)
	persistFlag(cmd, &d.persist)
	dryRunFlag(cmd, &d.options.DryRun)
	cmd.RunE = func(_ *cobra.Command, args []string) error { return d.run(args) }
	return cmd
}

func (d *doctorCommand) checkFlags(args []string) error {
	switch {
	case d.from.host != "" && len(args) > 0:
		return errors.New("--host goes without a lab; name the machine under `hosts:` in the lab file instead")
	case d.from.host != "" && d.fix && !d.yes && !d.options.DryRun:
		return errors.New("hydra cannot ask from another machine; see the fixes with --dry-run, and apply them with --yes")
	case (d.fix || d.undo) && d.from.path != "":
		return errors.New("a capture cannot be changed; run --fix or --undo on that machine")
	case d.undo && (d.fix || d.persist || len(args) > 0):
		return errors.New("--undo takes back every fix, and goes with neither --fix, --persist nor a lab")
	case d.persist && !d.fix:
		return errors.New("--persist needs --fix")
	case len(args) > 0 && d.role.value != "" && d.role.value != string(doctor.Hypervisor):
		return errors.New("a host that runs a lab is a hypervisor; leave out --role or the lab")
	}
	return nil
}

func (d *doctorCommand) run(args []string) error {
	if err := d.checkFlags(args); err != nil {
		return withHelpHint(d.cmd, err)
	}
	if d.from.host != "" && (d.fix || d.undo) {
		return forward(d.cmd, d.from.host, argsOf(d.cmd.Context()))
	} else if d.undo {
		return d.undoFixes()
	}
	var lab *labs.Lab
	var err error
	if len(args) > 0 {
		if lab, err = labs.Load(args[0]); err != nil {
			return problem.WithFix(err, "or give a capture as --from "+args[0])
		} else if len(lab.Hosts()) > 0 {
			return d.runOnHosts(lab)
		}
	}
	report, err := d.examine(lab)
	if err == nil && d.fix {
		var changed bool
		if changed, err = d.applyFixes(report); changed && err == nil {
			report, err = d.examine(lab)
		}
	}
	if err != nil {
		return err
	}
	if err := d.write(report); err != nil {
		return err
	}
	if d.fails(report) {
		return exitStatus(exitFailed)
	}
	return nil
}

func (d *doctorCommand) fails(report *doctor.Report) bool {
	return report.Count(doctor.Fail) > 0 || (d.strict && report.Count(doctor.Warn, doctor.Unknown) > 0)
}

func (d *doctorCommand) write(report *doctor.Report) (err error) {
	switch out := d.cmd.OutOrStdout(); *d.output {
	case "json":
		return writeJSON(out, report)
	case "junit":
		return doctorview.JUnit(report, d.strict).Write(out)
	case "prometheus":
		_, err = io.WriteString(out, doctorview.Prometheus(report, time.Now()))
	default:
		_, err = io.WriteString(out, doctorview.Text(report, d.all, showsColour(out), screen.Width(out)))
	}
	return err
}

func (d *doctorCommand) examine(lab *labs.Lab) (*doctor.Report, error) {
	var err error
	var input doctor.Input
	var piped bytes.Buffer // a lab's plan reads the capture again
	if d.from.isLive() {
		input, err = examineThisHost(d.cmd.Context())
	} else {
		input, err = d.examineCapture(&piped)
	}
	if err != nil {
		return nil, err
	}
	if input.Role = doctor.Role(d.role.value); lab != nil {
		plan, obstacle := d.from.planLab(d.cmd.Context(), lab, &piped)
		input.Lab = needsOf(lab, "", plan, obstacle)
	}
	return doctor.Examine(input), d.cmd.Context().Err()
}

// observeThisHost takes a failing libvirt as one more thing to report.
func observeThisHost(ctx context.Context, timeout time.Duration) (*host.State, error) {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	state, libvirtErr := host.Observe(limited)
	if (libvirtErr != nil || state.Libvirt == nil) && limited.Err() != nil {
		libvirtErr = fmt.Errorf("%s within %s", host.LibvirtIsSilent, timeout)
	} else if libvirtErr == nil {
		return state, nil
	}
	state, err := host.ObserveWith(ctx, nil)
	if err == nil {
		state.Unknown["libvirt"] = problem.Cause(libvirtErr)
	}
	return state, err
}

func examineThisHost(ctx context.Context) (input doctor.Input, err error) {
	if input.State, err = observeThisHost(ctx, libvirtTimeout); err != nil {
		return input, err
	}
	// NVML comes after that: it opens the GPUs, and hydra would be listed as holding them.
	var nvml sync.WaitGroup
	nvml.Go(func() { input.NVML = askNVML(ctx, input.Topology, nvmlTimeout) })
	input.Files, input.Software = sysfs.Dir("/"), software.ReadLive(input.State)
	nvml.Wait()
	return input, nil
}

func (d *doctorCommand) examineCapture(piped io.Writer) (doctor.Input, error) {
	if stdin := d.from.stdin(d.cmd); stdin != nil && d.from.host == "" {
		return inputOf(capture.Open("-", io.TeeReader(stdin, piped)))
	}
	return inputOf(d.from.open(d.cmd))
}

func inputOf(opened *capture.Capture, err error) (doctor.Input, error) {
	if err != nil {
		return doctor.Input{}, err
	}
	input := doctor.Input{Files: opened.Files, Software: opened.Installed(), NVML: opened.RecordedNVML()}
	input.State, err = opened.State()
	return input, err
}

// needsOf takes the devices on one host, which is "" in a lab that names none.
func needsOf(lab *labs.Lab, host string, plan *labs.Plan, obstacle error) *doctor.Lab {
	needs := &doctor.Lab{Name: lab.Name(), RequiresGPUDirect: lab.RequiresGPUDirect(), Obstacle: obstacle}
	for i := 0; plan != nil && i < len(plan.Placement); i++ {
		if placed := plan.Placement[i]; placed.Host == host && placed.VM != "" {
			needs.Uses = append(needs.Uses, doctor.Use{GPU: placed.GPU, NIC: placed.NIC, Whole: placed.NIC != "" && placed.VF == nil})
		}
	}
	return needs
}
