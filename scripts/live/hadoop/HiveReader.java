import java.io.File;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat;
import org.apache.hadoop.hive.ql.io.parquet.serde.ArrayWritableObjectInspector;
import org.apache.hadoop.hive.serde2.objectinspector.PrimitiveObjectInspector;
import org.apache.hadoop.hive.serde2.objectinspector.StructField;
import org.apache.hadoop.hive.serde2.typeinfo.StructTypeInfo;
import org.apache.hadoop.hive.serde2.typeinfo.TypeInfoFactory;
import org.apache.hadoop.hive.serde2.typeinfo.TypeInfoUtils;
import org.apache.hadoop.io.ArrayWritable;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.mapred.FileSplit;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapred.RecordReader;
import org.apache.hadoop.mapred.Reporter;

/**
 * Writes rows.tsv: Parquet files as a table STORED AS PARQUET shows them, in the Hive on the class path.
 * The arguments are the columns' names, their types, and the files.
 */
public final class HiveReader {
    private HiveReader() {}

    public static void main(String[] arguments) throws Exception {
        JobConf job = new JobConf();
        job.set("columns", arguments[0]);
        job.set("columns.types", arguments[1]);
        ArrayWritableObjectInspector table = new ArrayWritableObjectInspector((StructTypeInfo)
                TypeInfoFactory.getStructTypeInfo(
                        List.of(arguments[0].split(",")), TypeInfoUtils.getTypeInfosFromTypeString(arguments[1])));
        List<String> lines = new ArrayList<>();
        for (String name : List.of(arguments).subList(2, arguments.length)) {
            File file = new File(name);
            FileSplit split = new FileSplit(new Path(file.toURI()), 0, file.length(), new String[0]);
            RecordReader<NullWritable, ArrayWritable> rows =
                    new MapredParquetInputFormat().getRecordReader(split, job, Reporter.NULL);
            for (ArrayWritable row = rows.createValue(); rows.next(rows.createKey(), row); ) {
                List<String> values = new ArrayList<>();
                for (StructField column : table.getAllStructFieldRefs()) {
                    Object value = ((PrimitiveObjectInspector) column.getFieldObjectInspector())
                            .getPrimitiveJavaObject(table.getStructFieldData(row, column));
                    values.add(value instanceof byte[] bytes ? Base64.getEncoder().encodeToString(bytes) : "" + value);
                }
                lines.add(String.join("\t", values));
            }
        }
        Files.write(Paths.get("rows.tsv"), lines);
    }
}
