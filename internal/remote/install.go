package remote

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"hydra/internal/base/problem"
	"hydra/internal/base/supervise"
)

// ProgramDir is where a host keeps the copies of hydra that it was given.
const ProgramDir = "/usr/local/libexec/hydra"

// Program is the hydra executable that is copied to the hosts and run there.
type Program struct{ path, checksum string }

// ReadProgram returns the executable at name, with its checksum.
func ReadProgram(name string) (*Program, error) {
	name, err := filepath.EvalSymlinks(name)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return &Program{name, fmt.Sprintf("%x", sum.Sum(nil))}, err
}

func (p *Program) copyPath() string { return path.Join(ProgramDir, "hydra-"+p.checksum[:16]) }

// Survey is what hydra learns about a host before it changes anything there.
type Survey struct {
	// Boot is the kernel's boot ID, which shows when two destinations are one machine.
	Boot string

	host    *Host
	program *Program
	// sudo is what a command starts with to run as root.
	sudo       []string
	hasProgram bool
}

// Each script is a single line, because the login shell may be csh, which cannot quote a newline.
const (
	// surveyScript prints KEY=VALUE lines about the host. Its argument is the path of hydra's copy.
	surveyScript = `echo; echo ` + supervise.Started + `; ` +
		`echo "system=$(uname -sm)"; echo "boot=$(cat /proc/sys/kernel/random/boot_id)"; echo "uid=$(id -u)"; ` +
		`[ "$(id -u)" = 0 ] || refusal=$(sudo -n true 2>&1) || echo sudo=refused: $refusal; ` +
		`echo "checksum=$(sha256sum 2>/dev/null <"$1")"; ` +
		`for d in /usr/local /usr/local/libexec ` + ProgramDir + ` "$1"; do ` +
		`find -H "$d" -maxdepth 0 \( -not -user 0 -o -perm -002 -o -perm -020 -not -group 0 \) -printf 'open=%p\n' 2>/dev/null; done; true`

	// installScript saves its input at the path $1 if it has the checksum $2. It then removes the copies that
	// are older than 30 days, unless a systemd unit still runs them.
	installScript = `set -e; umask 022; mkdir -p ` + ProgramDir + `; ` +
		`new=$(mktemp "$1.XXXXXX"); trap 'rm -f "$new"' EXIT; cat >"$new"; ` +
		`[ "$(sha256sum <"$new")" = "$2  -" ] || { echo the copy has the wrong checksum; exit 1; }; ` +
		`chmod 755 "$new"; sync "$new"; mv "$new" "$1"; ` +
		`for old in $(find ` + ProgramDir + ` -name 'hydra-*' -mtime +30); do ` +
		`grep -qsF "$old" /etc/systemd/system/hydra-*.service || rm -f "$old"; done`
)

// machines gives what `uname -m` prints for each of Go's architectures.
var machines = map[string]string{"amd64": "x86_64", "arm64": "aarch64"}

// Survey inspects the host without changing it. It returns an error if the program could not run there as
// root.
func (h *Host) Survey(ctx context.Context, program *Program) (*Survey, error) {
	const timeout = time.Minute
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	output, _, err := finish(ctx, h.command(ctx, "sh", "-c", surveyScript, "sh", program.copyPath()))
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, h.explain("no answer within " + timeout.String())
	} else if err != nil {
		return nil, err
	}
	_, printed, started := strings.Cut(output, supervise.Started)
	if !started {
		return nil, h.explain(output)
	}
	report := map[string]string{}
	for line := range strings.Lines(printed) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		report[key] = lastWords(value)
	}
	hasProgram := strings.HasPrefix(report["checksum"], program.checksum)
	survey := &Survey{Boot: report["boot"], host: h, program: program, hasProgram: hasProgram}
	if report["uid"] != "0" {
		survey.sudo = []string{"sudo", "-n", "--"}
	}
	if err := h.checkReport(report); err != nil {
		return nil, err
	}
	return survey, nil
}

// checkReport returns an error if the output of surveyScript shows that hydra cannot safely run as root.
func (h *Host) checkReport(report map[string]string) error {
	switch ours := "Linux " + machines[runtime.GOARCH]; {
	case report["system"] != ours:
		cause := fmt.Sprintf("it is %s, and this hydra is built for %s", report["system"], ours)
		return problem.New(cause, "run hydra on a machine of that kind, or leave this host out")
	case report["sudo"] != "" && h.isLocal():
		return problem.New("sudo was "+report["sudo"], "run `sudo -v` first")
	case report["sudo"] != "":
		return problem.New("sudo was "+report["sudo"], "give that user sudo without a password (NOPASSWD), or log in as root")
	case report["open"] != "" && !h.isLocal():
		cause := "others than root can change " + report["open"] + ", where hydra would keep a program that root runs"
		return problem.New(cause, "run `chown root:root` and `chmod go-w` on it")
	}
	return nil
}

// LacksProgram says whether Start has to copy the program to the host.
func (s *Survey) LacksProgram() bool { return !s.hasProgram && !s.host.isLocal() }

// install copies the program to the host.
func (s *Survey) install(ctx context.Context) error {
	file, err := os.Open(s.program.path)
	if err != nil {
		return err
	}
	defer file.Close()
	cmd := s.host.command(ctx, append(s.sudo, "sh", "-c", installScript, "sh", s.program.copyPath(), s.program.checksum)...)
	cmd.Stdin = file
	output, exitCode, err := finish(ctx, cmd)
	if err == nil && exitCode != 0 {
		cause := "could not copy hydra to " + ProgramDir + ": " + lastWords(output)
		return problem.New(cause, "check that the folder can be written and has room, and run this again")
	}
	return err
}
