// Command guestinit is the init of the rig's quick guest. It does with a
// NoCloud seed the little that hydra asks of cloud-init, in a fraction of the
// time, and then runs the guest agent. The agent calls it as shutdown.
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

func main() {
	if filepath.Base(os.Args[0]) == "shutdown" {
		unix.Sync()
		if slices.Contains(os.Args, "-r") {
			log.Fatal(unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART))
		}
		log.Fatal(unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF))
	}
	if os.Getpid() != 1 {
		log.Fatal("guestinit must be process 1")
	}
	log.SetPrefix("guestinit: ")
	if err := boot(); err != nil {
		log.Print(err)
	}
	for {
		if _, err := unix.Wait4(-1, nil, 0, nil); err != nil {
			time.Sleep(time.Second)
		}
	}
}

func boot() error {
	if err := os.Setenv("PATH", "/usr/sbin:/usr/bin"); err != nil {
		return err
	}
	for target, kind := range map[string]string{"/proc": "proc", "/sys": "sysfs", "/run": "tmpfs", "/tmp": "tmpfs"} {
		if err := unix.Mount(kind, target, kind, 0, ""); err != nil {
			return fmt.Errorf("mount %s: %w", target, err)
		}
	}
	// There is no udev to load these on demand.
	if err := command("modprobe", "-a", "virtio_console", "virtio_net", "igbvf", "igb", "isofs").Run(); err != nil {
		return fmt.Errorf("load drivers: %w", err)
	}
	if err := applySeed(); err != nil {
		log.Print(err)
	}
	return startAgent()
}

func command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd
}

func startAgent() error {
	return await(func() error {
		names, _ := filepath.Glob("/sys/class/virtio-ports/*/name")
		for _, file := range names {
			if name, _ := os.ReadFile(file); strings.TrimSpace(string(name)) == "org.qemu.guest_agent.0" {
				return command("qemu-ga", "-t", "/run", "-p", "/dev/"+filepath.Base(filepath.Dir(file))).Start()
			}
		}
		return fmt.Errorf("no guest agent channel among %v", names)
	})
}

// await retries while the kernel is still finding devices.
func await(try func() error) error {
	deadline := time.Now().Add(30 * time.Second)
	for {
		if err := try(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
}
