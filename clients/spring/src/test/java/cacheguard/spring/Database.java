package cacheguard.spring;

import com.baomidou.dynamic.datasource.DynamicRoutingDataSource;
import com.zaxxer.hikari.HikariDataSource;
import jakarta.persistence.Entity;
import jakarta.persistence.EntityManagerFactory;
import jakarta.persistence.Id;
import jakarta.persistence.Table;
import java.util.List;
import javax.sql.DataSource;
import org.apache.ibatis.annotations.Select;
import org.apache.ibatis.annotations.Update;
import org.apache.ibatis.mapping.Environment;
import org.apache.ibatis.session.Configuration;
import org.apache.ibatis.session.SqlSessionFactoryBuilder;
import org.mybatis.spring.SqlSessionTemplate;
import org.mybatis.spring.transaction.SpringManagedTransactionFactory;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Primary;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DataSourceTransactionManager;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.orm.jpa.JpaTransactionManager;
import org.springframework.orm.jpa.LocalContainerEntityManagerFactoryBean;
import org.springframework.orm.jpa.persistenceunit.PersistenceManagedTypes;
import org.springframework.orm.jpa.vendor.HibernateJpaVendorAdapter;

/** One table, and the beans by which an application reaches it with JDBC, JPA and MyBatis. */
class Database {
  @Entity
  @Table(name = "item")
  static class Item {
    @Id String id;
    int price;
  }

  interface Items {
    @Select("SELECT price FROM item WHERE id = #{id}")
    int price(String id);

    @Select("SELECT * FROM item WHERE id = #{id}")
    Item find(String id);

    @Update("UPDATE item SET price = #{price} WHERE id = #{id}")
    void setPrice(String id, int price);
  }

  static Items mapper(DataSource source) {
    var configuration =
        new Configuration(new Environment("test", new SpringManagedTransactionFactory(), source));
    configuration.addMapper(Items.class);
    return new SqlSessionTemplate(new SqlSessionFactoryBuilder().build(configuration))
        .getMapper(Items.class);
  }

  @Bean
  @Primary
  HikariDataSource pool(@Value("${url}") String url) {
    HikariDataSource pool = new HikariDataSource();
    pool.setJdbcUrl(url);
    new JdbcTemplate(pool)
        .execute("CREATE TABLE IF NOT EXISTS item (id varchar(60) PRIMARY KEY, price int)");
    return pool;
  }

  /** The data source of {@code @DSTransactional}, whose targets are no beans. */
  @Bean
  DynamicRoutingDataSource routing(@Value("${url}") String url) {
    var routing = new DynamicRoutingDataSource(List.of());
    routing.addDataSource("master", new DriverManagerDataSource(url));
    return routing;
  }

  @Bean
  LocalContainerEntityManagerFactoryBean entities(HikariDataSource pool) {
    var factory = new LocalContainerEntityManagerFactoryBean();
    factory.setDataSource(pool);
    factory.setJpaVendorAdapter(new HibernateJpaVendorAdapter());
    factory.setManagedTypes(PersistenceManagedTypes.of(Item.class.getName()));
    return factory;
  }

  @Bean
  JpaTransactionManager jpaTransactions(EntityManagerFactory entities) {
    return new JpaTransactionManager(entities);
  }

  @Bean
  DataSourceTransactionManager jdbcTransactions(HikariDataSource pool) {
    return new DataSourceTransactionManager(pool);
  }
}
