package handlers

import (
	"bufio"
	"errors"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// longestStall is just under the five seconds after which the library drops a notice that is not
// taken, such as the return of an unroutable message, and reads on.
const longestStall = 4500 * time.Millisecond

var errStalled = errors.New("the daemon was frozen while it read from the broker")

// amqpSocket lies between the library and the network. It gathers the publishes of many goroutines
// into one write, and notices when the library may have dropped something that it read.
type amqpSocket struct {
	net.Conn

	// busySince is when the library's last read returned, and nil while it waits in the next.
	busySince atomic.Pointer[time.Time]

	mu       sync.Mutex
	unsent   *bufio.Writer
	flushing bool
}

func newAMQPSocket(conn net.Conn) *amqpSocket {
	return &amqpSocket{Conn: conn, unsent: bufio.NewWriterSize(conn, writeBufferSize)}
}

func (s *amqpSocket) Read(p []byte) (int, error) {
	if s.stalled() {
		return 0, errStalled
	}
	s.busySince.Store(nil)
	n, err := s.Conn.Read(p)
	s.busySince.Store(new(time.Now()))
	return n, err
}

// stalled reports whether the library took too long over what it read. Once true, it stays so.
func (s *amqpSocket) stalled() bool {
	since := s.busySince.Load()
	return since != nil && time.Since(*since) > longestStall
}

func (s *amqpSocket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.flushing {
		s.flushing = true
		go func() {
			// One confirm wakes many deliveries. Those that are ready to publish again go first.
			runtime.Gosched()
			s.flush()
		}()
	}
	return s.unsent.Write(p)
}

func (s *amqpSocket) flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flushing = false
	_ = s.unsent.Flush() // The next write fails too, and so does the library's read.
}

// Close sends the library's last words, unless the broker does not take them.
func (s *amqpSocket) Close() error {
	_ = s.SetWriteDeadline(time.Now().Add(goodbyeTimeout))
	s.flush()
	return s.Conn.Close()
}
