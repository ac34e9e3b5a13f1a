// Command mailer is the bare email client: it sends what pgdue would, with go-mail and no database,
// and prints how long that took. It uses the library's lowest layer, which sends no NOOP or RSET
// between messages.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"github.com/wneessen/go-mail"
	"github.com/wneessen/go-mail/smtp"
	"golang.org/x/sync/errgroup"
)

var (
	address     = flag.String("server", "", "host:port of the SMTP server")
	sender      = flag.String("from", "", "the sender's address")
	idPrefix    = flag.String("id", "", "the start of each Message-ID")
	count       = flag.Int64("messages", 0, "how many to send")
	connections = flag.Int("connections", 1, "how many to send at once")
)

func main() {
	flag.Parse()
	clients := make([]*smtp.Client, *connections)
	for i := range clients {
		var err error
		if clients[i], err = smtp.Dial(*address); err != nil {
			log.Fatal(err)
		}
	}

	began := time.Now()
	var next atomic.Int64
	var group errgroup.Group
	for _, client := range clients {
		group.Go(func() (err error) {
			for n := next.Add(1); n <= *count && err == nil; n = next.Add(1) {
				err = send(client, n)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(time.Since(began))
}

func send(client *smtp.Client, n int64) error {
	to := fmt.Sprintf("buyer%d@example.com", n)
	message := mail.NewMsg(mail.WithNoDefaultUserAgent())
	message.Subject(fmt.Sprintf("Order %d", n))
	message.SetMessageIDWithValue(fmt.Sprintf("%s%d@example.com", *idPrefix, n))
	message.SetBodyString(mail.TypeTextPlain, fmt.Sprintf("Order %d is waiting for payment.", n))
	if err := errors.Join(message.From(*sender), message.To(to), client.Mail("<"+*sender+">"), client.Rcpt("<"+to+">")); err != nil {
		return err
	}
	data, err := client.Data()
	if err != nil {
		return err
	}
	_, err = message.WriteTo(data)
	return errors.Join(err, data.Close())
}
