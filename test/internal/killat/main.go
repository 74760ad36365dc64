// Command killat runs hydra and kills it with SIGKILL at the Nth crash point:
// after each write of the journal, and between a step's action and its record.
// It holds hydra there with fanotify, so hydra needs no code for this test.
//
// usage: killat N COMMAND...
package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const dir = "/var/lib/hydra"

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	left := must(strconv.Atoi(os.Args[1]))
	must(0, os.MkdirAll(dir, 0o700))
	group := must(unix.FanotifyInit(unix.FAN_CLASS_CONTENT|unix.FAN_CLOEXEC, unix.O_RDONLY|unix.O_CLOEXEC))
	must(0, unix.FanotifyMark(group, unix.FAN_MARK_ADD, unix.FAN_OPEN_PERM|unix.FAN_ONDIR|unix.FAN_EVENT_ON_CHILD, unix.AT_FDCWD, dir))
	hydra := exec.Command(os.Args[2], os.Args[3:]...)
	hydra.Stdout, hydra.Stderr = os.Stderr, os.Stderr
	must(0, hydra.Start())

	opens := make(chan int32)
	go watch(group, hydra.Process.Pid, opens)
	killed := make(chan string, 1)
	go func() {
		writing := false
		for fd := range opens {
			point := crashPoint(must(os.Readlink(fmt.Sprint("/proc/self/fd/", fd))), &writing)
			if point != "" {
				if left--; left == 0 {
					killed <- point
					must(0, hydra.Process.Kill())
					return
				}
			}
			allow(group, fd)
		}
	}()
	err := hydra.Wait()
	select {
	case point := <-killed:
		fmt.Println("killed", point)
	default:
		fmt.Println(must("finished", err))
	}
}

// watch passes on hydra's opens and allows all others, this program's own among them.
func watch(group, pid int, opens chan<- int32) {
	for buffer := make([]byte, unix.FAN_EVENT_METADATA_LEN); ; {
		var event unix.FanotifyEventMetadata
		must(unix.Read(group, buffer))
		must(binary.Decode(buffer, binary.NativeEndian, &event))
		if int(event.Pid) == pid {
			go func() { opens <- event.Fd }()
		} else {
			allow(group, event.Fd)
		}
	}
}

func allow(group int, fd int32) {
	_, _ = unix.Write(group, must(binary.Append(nil, binary.NativeEndian, unix.FanotifyResponse{Fd: fd, Response: unix.FAN_ALLOW})))
	unix.Close(int(fd))
}

// crashPoint knows a write by its temporary file, and its end by the folder's sync.
func crashPoint(opened string, writing *bool) string {
	unfinished := func() bool {
		journal, _ := os.ReadFile(dir + "/journal.json")
		return bytes.Contains(journal, []byte(`"done": false`))
	}
	switch {
	case strings.HasPrefix(opened, dir+"/.journal.json"):
		if *writing = true; unfinished() {
			return "between an action and its record"
		}
	case opened == dir && *writing:
		if *writing = false; unfinished() {
			return "between an intent and its action"
		}
		return "between two steps"
	}
	return ""
}
