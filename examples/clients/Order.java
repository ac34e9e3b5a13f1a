import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;

public class Order {
    public static void main(String[] args) throws SQLException {
        long id = 42;
        // For example jdbc:postgresql://localhost/shop?user=app
        try (Connection conn = DriverManager.getConnection(System.getenv("JDBC_URL"))) {
            conn.setAutoCommit(false);
            try (var order = conn.prepareStatement("INSERT INTO orders (id) VALUES (?)");
                 var task = conn.prepareStatement("""
                     INSERT INTO due.tasks (handler, key, run_at, payload)
                     VALUES ('cancel_unpaid', ?, now() + interval '30 minutes', ?::jsonb)""")) {
                order.setLong(1, id);
                order.executeUpdate();
                task.setLong(1, id);
                task.setString(2, "{\"via\": \"java\"}");
                task.executeUpdate();
            }
            conn.commit();
        }
    }
}
