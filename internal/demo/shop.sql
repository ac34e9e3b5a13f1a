-- The shop's own tables.

CREATE TABLE products (
    name      text PRIMARY KEY,
    delivered integer NOT NULL,
    stock     integer NOT NULL CHECK (stock >= 0)
);

CREATE TABLE orders (
    id       bigint PRIMARY KEY,
    customer text NOT NULL,
    product  text NOT NULL REFERENCES products,
    quantity integer NOT NULL,
    status   text NOT NULL DEFAULT 'unpaid'
);

INSERT INTO products VALUES ('teapot', 100, 100), ('notebook', 100, 100), ('umbrella', 100, 100);

CREATE FUNCTION release_stock(order_id bigint) RETURNS integer LANGUAGE sql AS $$
    UPDATE products SET stock = stock + quantity
    FROM orders WHERE orders.id = order_id AND products.name = orders.product
    RETURNING quantity
$$;

-- The finished tasks that the demo has told of.
CREATE TABLE narrated (task_id bigint PRIMARY KEY);
