package labs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"hydra/gpudirect"
	"hydra/internal/base/poll"
	"hydra/internal/base/problem"
	"hydra/internal/base/text"
	"hydra/internal/host"
	"hydra/internal/host/rails"
	"hydra/labs/internal/planner"
	"hydra/labs/internal/record"
	"hydra/vm"
	"hydra/vm/guest"
)

const (
	defaultBootTimeout = 5 * time.Minute
	// installLimit is for one step, such as building a driver or fetching CUDA.
	installLimit = time.Hour
)

// wait is what a guest has yet to do, and what to try if it never does.
type wait struct {
	what, fix string
	// why is what the last try met.
	why string
	// installing waits have installLimit, and start the boot timeout afresh.
	installing bool
}

// awaitGuests returns the guests' warnings.
func awaitGuests(ctx context.Context, conn *vm.Conn, machines []*record.Machine, options Options) ([]string, error) {
	guests, ctx := errgroup.WithContext(ctx)
	reports := make([]*guest.Report, len(machines))
	for i, machine := range machines {
		guests.Go(func() (err error) {
			reports[i], err = awaitGuest(ctx, conn, machine, options)
			return err
		})
	}
	if err := guests.Wait(); err != nil {
		return nil, err
	}
	var warnings []string
	for i, report := range reports {
		for _, warning := range report.Warnings {
			warnings = append(warnings, machines[i].Name+": "+warning)
		}
	}
	return warnings, nil
}

func awaitGuest(ctx context.Context, conn *vm.Conn, machine *record.Machine, options Options) (report *guest.Report, err error) {
	shell := shellOf(conn, machine)
	defer shell.Close()
	bootLimit := cmp.Or(options.BootTimeout, defaultBootTimeout)
	last, limit, since := wait{}, bootLimit, time.Now()
	err = poll.Until(ctx, 24*installLimit, func() (bool, error) {
		var pending *wait
		if report, pending, err = guestLacks(ctx, shell, machine); pending == nil || err != nil {
			return true, err
		}
		if last.why = pending.why; *pending != last {
			if pending.installing {
				limit, since = max(installLimit, bootLimit), time.Now()
			} else if last.installing {
				limit, since = bootLimit, time.Now()
			}
			last = *pending
			options.report(Event{VM: machine.Name, Message: last.what})
		}
		if time.Since(since) > limit {
			return false, poll.ErrTimeout
		}
		return false, nil
	})
	if errors.Is(err, poll.ErrTimeout) {
		return nil, problem.New(fmt.Sprintf("%s: gave up after %s of %s%s%s", machine.Name, limit, last.what, last.why, consoleTail(machine.Domain())),
			last.fix+"; a slow guest may need a longer --timeout")
	}
	if err == nil {
		options.report(Event{VM: machine.Name, Message: "ready", Finished: true})
	}
	return report, err
}

// guestLacks returns no wait once the guest is ready.
func guestLacks(ctx context.Context, shell *guest.Shell, machine *record.Machine) (*guest.Report, *wait, error) {
	report, err := shell.Inspect(ctx)
	silent := errors.Is(err, guest.ErrUnreachable) || errors.Is(err, vm.ErrInterrupted) || errors.Is(err, vm.ErrDisconnected)
	switch {
	case silent && machine.Management == nil:
		return nil, &wait{what: "waiting for its guest agent", fix: "use an image with qemu-guest-agent, or remove `management: off` to let hydra use ssh"}, nil
	case silent:
		return nil, &wait{what: "waiting for its guest agent or ssh", why: " (" + err.Error() + ")", fix: "use a cloud image that has cloud-init, sshd and sudo, and check its `firmware:`"}, nil
	case err != nil:
		return nil, nil, fmt.Errorf("%w%s", err, consoleTail(machine.Domain()))
	case report.Failure != "" && len(report.Log) > 0:
		return nil, nil, problem.New(machine.Name+": "+report.Failure+". The log ends:\n    "+strings.Join(report.Log, "\n    "),
			"mend `stack:` or the image, and bring the lab up again")
	case report.Failure != "":
		return nil, nil, problem.New(machine.Name+": "+report.Failure, "mend the image, and bring the lab up again")
	case report.Working != "":
		return nil, &wait{what: report.Working, fix: "check that the guest reaches its package mirror", installing: true}, nil
	case report.CloudInitRuns && machine.UserData:
		return nil, &wait{what: "running cloud-init and the user data", fix: "check that `user_data:` ends by itself", installing: true}, nil
	case !report.SetUp:
		return nil, &wait{what: "waiting for cloud-init", fix: "use an image with cloud-init and its NoCloud source"}, nil
	}
	for _, nic := range machine.NICs {
		if port, found := report.Port(nic.Guest()); !found || !port.Active {
			return nil, &wait{what: "waiting for RDMA on " + nic.Interface, fix: "check the PF's cable, the image's driver for it and, on InfiniBand, the subnet manager"}, nil
		}
	}
	return report, nil, nil
}

// awaitEndpoints waits for the host's own ports, whose links take some seconds.
func awaitEndpoints(ctx context.Context, endpoints []*planner.Endpoint, options Options) error {
	for _, endpoint := range endpoints {
		var lack error
		err := poll.Until(ctx, min(time.Minute, cmp.Or(options.BootTimeout, time.Minute)), func() (bool, error) {
			state, err := host.ObserveWith(ctx, nil)
			if err == nil {
				_, lack = rails.At(state, gpudirect.Endpoint{}, endpoint.Address.Addr())
			}
			return lack == nil, err
		})
		if errors.Is(err, poll.ErrTimeout) {
			return problem.New(problem.Cause(lack), "check the cable and, on InfiniBand, the subnet manager; or name another `interface:`")
		} else if err != nil {
			return err
		}
		options.report(Event{Message: "RDMA is ready at " + endpoint.Address.Addr().String(), Finished: true})
	}
	return nil
}

// consoleTail is read before a rollback removes the log.
func consoleTail(domain string) string {
	const wanted = 10
	log, _ := os.ReadFile(vm.ConsoleLog(domain))
	lines := strings.FieldsFunc(text.Lines(string(log)), func(r rune) bool { return r == '\n' })
	if len(lines) == 0 {
		return "; its serial console is empty"
	}
	return "; its serial console ends:\n    " + strings.Join(lines[max(0, len(lines)-wanted):], "\n    ")
}
