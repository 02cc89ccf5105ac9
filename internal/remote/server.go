// Package remote starts a `torchmem serve` and calls it, for benchmarks and tests.
package remote

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
)

// A Record is a line of a server's log.
type Record struct {
	Line       string `json:"-"`
	Level, Msg string
	HTTP, GRPC string
	Worker     int
}

// A Server is a running `torchmem serve`.
type Server struct {
	*exec.Cmd
	HTTP, GRPC string // addresses

	ended chan struct{}
	exit  error
}

// Start runs a serve command on free loopback ports, and waits until it serves. log gets each line that it writes.
func Start(cmd *exec.Cmd, log func(Record)) (*Server, error) {
	cmd.Args = append(cmd.Args, "--json", "--http=127.0.0.1:0", "--grpc=127.0.0.1:0")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	stderr, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	s, serving := &Server{Cmd: cmd, ended: make(chan struct{})}, make(chan struct{})
	var last Record
	go func() {
		defer close(s.ended)
		for lines := bufio.NewReader(stderr); ; {
			line, err := lines.ReadString('\n')
			if err != nil {
				break
			}
			last = Record{Line: strings.TrimSpace(line)}
			_ = json.Unmarshal([]byte(line), &last) // libtorch writes plain text
			if log(last); last.Msg == "serving" && s.HTTP == "" {
				s.HTTP, s.GRPC = last.HTTP, last.GRPC
				close(serving)
			}
		}
		s.exit = cmd.Wait()
	}()
	select {
	case <-serving:
		return s, nil
	case <-s.ended:
		return nil, errors.Join(fmt.Errorf("the server did not start: %s", last.Line), s.exit)
	}
}

// Wait gives the exit status, once the server and its workers have all ended.
func (s *Server) Wait() error {
	<-s.ended
	return s.exit
}

// Stop sends SIGTERM, and waits.
func (s *Server) Stop() error {
	_ = s.Process.Signal(syscall.SIGTERM) // it may have ended already
	return s.Wait()
}
