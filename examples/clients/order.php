<?php
declare(strict_types=1);

$id = 42;
// For example pgsql:host=localhost;dbname=shop;user=app
$db = new PDO(getenv('PDO_DSN'));
$db->beginTransaction();
$db->prepare('INSERT INTO orders (id) VALUES (?)')->execute([$id]);
$db->prepare("INSERT INTO due.tasks (handler, key, run_at, payload)
              VALUES ('cancel_unpaid', ?, now() + interval '30 minutes', ?)")
   ->execute([$id, json_encode(['via' => 'php'])]);
$db->commit();
