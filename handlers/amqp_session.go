package handlers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/pgdue/pgdue/scheduler"
)

// heartbeat lets the library give up on a silent connection, which it does after one and a half.
const heartbeat = 5 * time.Second

var (
	errBlocked    = errors.New("the broker blocks publishers")
	errUnroutable = errors.New("unroutable: no queue takes the message; declare one and bind it")
	errNacked     = errors.New("the broker refused the message, as it does when a queue is full")
)

// amqpSession is one connection, with one channel in confirm mode. Once broken it stays so.
type amqpSession struct {
	socket  *amqpSocket
	conn    *amqp.Connection
	channel *amqp.Channel
	returns <-chan amqp.Return
	blocks  <-chan amqp.Blocking
	closed  <-chan *amqp.Error

	abandoned atomic.Bool
	blocked   atomic.Pointer[amqp.Blocking]
	returned  sync.Map      // The ids of unroutable messages.
	caughtUp  chan struct{} // watch receives from it between events.
	ended     chan struct{} // Closed when the channel has closed; err then says why.
	err       error
}

// dialAMQP returns a session for which the caller must start watch.
func dialAMQP(ctx context.Context, url string) (*amqpSession, error) {
	s := &amqpSession{caughtUp: make(chan struct{}), ended: make(chan struct{})}
	keepOpen := func() bool { return true }
	defer func() { keepOpen() }()

	var dialed bool
	var err error
	s.conn, err = amqp.DialConfig(url, amqp.Config{
		Heartbeat:  heartbeat,
		Properties: amqp.Table{"connection_name": "pgdue"},
		Dial: func(network, address string) (net.Conn, error) {
			dialed = true
			socket, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			s.socket, keepOpen = newAMQPSocket(socket), closeWhenDone(ctx, socket)
			return s.socket, nil
		},
	})
	if err != nil && !dialed {
		// Before it dials, the library only reads the URL's parameters and the files that they name.
		return nil, scheduler.Problem(err)
	}
	if err == nil {
		s.channel, err = s.conn.Channel()
	}
	if err == nil {
		err = s.channel.Confirm(false)
	}
	if err != nil {
		if s.socket != nil {
			s.abandon()
		}
		return nil, err
	}
	// Returns are unbuffered, so that watch has one in hand before the library reads its confirm.
	s.returns = s.channel.NotifyReturn(make(chan amqp.Return))
	s.blocks = s.conn.NotifyBlocked(make(chan amqp.Blocking))
	s.closed = s.channel.NotifyClose(make(chan *amqp.Error, 1))
	return s, nil
}

// watch records what the broker says, until the channel closes.
func (s *amqpSession) watch() {
	for {
		select {
		case message := <-s.returns:
			s.returned.Store(message.MessageId, nil)
		case state, open := <-s.blocks:
			if open {
				s.blocked.Store(&state)
			}
		case <-s.caughtUp:
		case cause := <-s.closed:
			s.err = amqp.ErrClosed
			if cause != nil {
				s.err = cause
			}
			s.hangUp()
			close(s.ended)
			return
		}
	}
}

func (s *amqpSession) usable() bool {
	return s != nil && !s.abandoned.Load() && !s.channel.IsClosed()
}

// publish returns once the broker has taken charge of the message.
func (s *amqpSession) publish(ctx context.Context, exchange, key string, message amqp.Publishing) error {
	if err := s.blockage(); err != nil {
		return err
	}
	s.returned.Delete(message.MessageId)
	// A write waits for as long as the broker does not read, whatever the context.
	keepOpen := context.AfterFunc(ctx, s.abandon)
	confirm, err := s.channel.PublishWithDeferredConfirm(exchange, key, true, false, message)
	keepOpen()
	if err != nil {
		// A channel that the broker is closing must get to say why.
		if !s.channel.IsClosed() {
			s.abandon()
		}
		return s.failure(ctx)
	}

	select {
	case <-confirm.Done():
	case <-ctx.Done():
		// A blocked connection is worth keeping: it will say when the broker takes messages again.
		if err := s.blockage(); err != nil {
			return err
		}
		s.abandon()
		return fmt.Errorf("no confirm: %w", ctx.Err())
	}
	switch {
	case confirm.Acked():
		return s.routed(message.MessageId)
	case s.channel.IsClosed():
		return s.failure(ctx)
	default:
		return errNacked
	}
}

// routed checks a confirmed message: the broker confirms an unroutable one too, after returning it.
func (s *amqpSession) routed(id string) error {
	select {
	case s.caughtUp <- struct{}{}:
	case <-s.ended:
	}
	if _, returned := s.returned.LoadAndDelete(id); returned {
		return errUnroutable
	}
	if s.socket.stalled() {
		return errStalled
	}
	return nil
}

// failure says why a session that is closing lost a message.
func (s *amqpSession) failure(ctx context.Context) error {
	<-s.ended
	if s.socket.stalled() {
		return errStalled
	}
	if err := s.blockage(); err != nil {
		return err
	}
	return orEnded(ctx, s.err)
}

func (s *amqpSession) blockage() error {
	if state := s.blocked.Load(); state != nil && state.Active {
		return fmt.Errorf("%w: %s", errBlocked, state.Reason)
	}
	return nil
}

func (s *amqpSession) abandon() {
	s.abandoned.Store(true)
	_ = s.socket.Conn.Close()
}

// hangUp closes politely, unless the broker does not answer.
func (s *amqpSession) hangUp() {
	defer time.AfterFunc(goodbyeTimeout, s.abandon).Stop()
	_ = s.conn.Close()
}
